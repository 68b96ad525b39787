"""Recognising what the store already has, under whatever name or in whatever file it comes."""
