theme: light
