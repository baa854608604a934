from vocabmove.trainers.count import words_of_each as words_of_each  # FORWARD
