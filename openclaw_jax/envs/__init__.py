"""The environment protocol, batching, and the classic control tasks."""
