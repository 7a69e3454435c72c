"""The parts of `DefectDetector`: surfaces, views of them, baselines, thresholds and regions."""
