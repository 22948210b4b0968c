"""The post-ops that `post_ops=` takes."""

from nbdnn.eltwise.attributes import Eltwise, Sum

__all__ = ["Eltwise", "Sum"]
