def capture(recorder, patches): pass
