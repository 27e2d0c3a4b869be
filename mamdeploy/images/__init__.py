"""Images as a model's input: checking and decoding them, preparing their pixels, and reading folders of them.

Pillow is imported only when an image is opened.
"""
