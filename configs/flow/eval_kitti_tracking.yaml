# Flow from KITTI's tracked boxes, for `mink-flow eval`. The data set has no ground mask, so the road is scored too.
validation: {kind: kitti_tracking, root: data/kitti_tracking}
protocol: {ground: true, classes: boxes}
