"""Muster's services: one package a process, with the command line and the sandbox."""
