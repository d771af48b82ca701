"""Did a rank pass an invalid argument, or misuse a request?"""
