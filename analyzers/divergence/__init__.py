"""Where do the ranks of a group first make different calls, and who departed?"""
