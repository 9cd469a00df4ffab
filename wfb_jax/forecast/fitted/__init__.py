"""The fitted model: networks trained on one dataset, blended with the pretrained model."""
