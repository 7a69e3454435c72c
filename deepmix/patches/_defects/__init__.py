"""The parts of `DefectDetector`: surfaces, their views, baselines, thresholds and regions."""
