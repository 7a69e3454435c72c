"""Run the README's examples, with only what the README's install brings."""

import re
import sys
from pathlib import Path

readme = Path(sys.argv[1]).read_text(encoding="utf-8")
exec("\n".join(re.findall(r"^```python\n(.*?)^```", readme, re.S | re.M)), {})
