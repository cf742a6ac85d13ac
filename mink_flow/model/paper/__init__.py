"""The network of Dong et al., "Exploiting Rigidity Constraints for LiDAR Scene Flow Estimation" (CVPR 2022).

Dense tensors are (N, B, C): N centers of each of B clouds. Centers are in farthest-point order, so each coarser level
is a prefix of the finest.
"""
