"""The fields of Kubernetes objects that the product reads, and no others.

One declaration serves JSON and protobuf. A field's name is its JSON key, and the number in `Annotated` is its protobuf
tag, or a pair of tags where protobuf nests what JSON inlines. A field that is not declared, such as an environment
value or a command, is never decoded, so it cannot reach a snapshot or a log.
"""
