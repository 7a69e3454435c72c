"""Learn the patches of one photograph, and score, map and judge another."""

from sklearn.datasets import load_sample_image

from deepmix.patches import PatchDensity

china, flower = load_sample_image("china.jpg"), load_sample_image("flower.jpg")

# A small model, to be quick. PatchDensity(max_time=60) is a better one.
model = PatchDensity(patch_size=4, n_patches=50_000, random_state=0).fit(china)
print(f"china, which it saw: {model.score(china):.1f} nats a patch")
print(f"flower, which is smoother: {model.score(flower):.1f} nats a patch")

scores = model.score_map(flower, stride=4)
print(f"a map of shape {scores.shape}, from {scores.min():.0f} to {scores.max():.0f} nats")

coarse = china // 16 * 16
usual, changed = model.novelty_score([china, coarse])
print(f"novelty: {usual:.1f} for china, and {changed:.1f} with only 16 levels of each colour")
