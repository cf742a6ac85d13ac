"""The LiDAR model: sensor rigs, ray generation, ray casting and measurement noise."""
