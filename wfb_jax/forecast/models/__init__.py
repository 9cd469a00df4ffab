"""The pretrained and the fitted model, and the interface that both implement."""
