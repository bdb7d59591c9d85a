"""Python imports this by itself, where `mock_gpu.environment` has put it on the path."""

from tests.core.backends.cuda import mock_gpu

mock_gpu.install()
