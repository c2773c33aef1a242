"""Pod manifests to `Pod`."""
