"""Do variables, versions and libraries differ between ranks?"""
