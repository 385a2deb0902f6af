"""Turns plugin nodes into launch plans, which the native library runs inside an engine."""
