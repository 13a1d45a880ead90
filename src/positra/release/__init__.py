"""Did a challenge release a neurotransmitter, where, when and how much?"""
