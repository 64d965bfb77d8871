"""MindSpore's ops, reached as `gk.op("mindspore::Name")`. Importing a module registers its ops."""
