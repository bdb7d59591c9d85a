class LikeCases:
    def __init__(self, *a):
        pass

    def wants(self, m):
        return False

    def note_unseen(self):
        pass
