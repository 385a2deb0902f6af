version: 1
rule: relu6
summary: Clip between 0 and 6
match:
  y: Clip(x, 0, 6)
replace:
  y: CustomClipPlugin(x, clipMin=0, clipMax=6)
examples:
  match:
    - |
      relu6 (float[N, 8] x) => (float[N, 8] y) <float low = {0}, float high = {6}> { y = Clip(x, low, high) }
  no_match:
    - |
      other (float[N, 8] x) => (float[N, 8] y) <float low = {0}, float high = {5}> { y = Clip(x, low, high) }
