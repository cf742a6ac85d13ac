"""The sparse U-Net, its layers and weight files."""
