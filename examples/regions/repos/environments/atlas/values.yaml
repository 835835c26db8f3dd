locale: en-US
mapStyle: classic
