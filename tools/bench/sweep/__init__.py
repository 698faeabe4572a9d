"""Exports every architecture of torchvision, timm and transformers, beside torch.onnx.export."""
