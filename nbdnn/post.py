"""The post-ops that `post_ops=` takes."""

from nbdnn.eltwise.post_ops import Binary, Eltwise, Prelu, Sum

__all__ = ["Binary", "Eltwise", "Prelu", "Sum"]
