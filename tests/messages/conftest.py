from tests.support.registry import schema_registry

__all__ = ["schema_registry"]
