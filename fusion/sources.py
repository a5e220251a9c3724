MODES=("infrared","exposure","focus","medical","blend")
Fused=Source=fuse=same_aspect=type(None)
