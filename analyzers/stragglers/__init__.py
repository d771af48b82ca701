"""Who slows the job, and by how much?"""
