"""The question that every change of the kubelet's settings has to pass: do the pods fit?"""
