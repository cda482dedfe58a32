"""Spells each way of writing a quantized or a fused node in the one form that is lowered."""
