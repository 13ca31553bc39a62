"""The parts of fp8_inference.py. Every call to pdlquant is in fp8.py."""
