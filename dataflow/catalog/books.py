"""A collection of the catalog."""

from __future__ import annotations

from typing import Any

import bson
from bson.codec_options import TypeRegistry
from pymongo.collection import Collection


class Book(Collection[dict[str, Any]]):
    def find_one_and_update(self, filter: Any, update: Any, *arguments: Any, **options: Any) -> Any:
        """With type decoders set, PyMongo 4.20 raises AttributeError when a failover interrupts this command.

        So the driver gets none, and retries as it should.
        """
        codecs = self.codec_options
        encoding = TypeRegistry(fallback_encoder=codecs.type_registry.fallback_encoder)
        plain = self.with_options(codecs.with_options(type_registry=encoding))
        found = plain.find_one_and_update(filter, update, *arguments, **options)
        return found and bson.decode(bson.encode(found, codec_options=codecs), codecs)
