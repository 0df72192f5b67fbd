"""The schema. Importing this package puts every table into `SQLModel.metadata`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
