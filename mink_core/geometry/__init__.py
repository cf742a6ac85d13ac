"""Rigid transforms, rigid fits and deskewing."""
