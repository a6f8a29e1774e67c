description: BaxterPegInHole demonstrations of robosuite 0.1, which hold no commands.
control_hz: 100  # Nominal: most steps last 10 or 12 ms.
widths: {states: 31}
state:
  # Column 0 is the time, and column 1 the head.
  - {key: states, columns: 2:9, place: right_arm_joints, kind: absolute}
  - {key: states, columns: 9:16, place: left_arm_joints, kind: absolute}
action: {from: state, shift: 1}
instruction: {text: Put the peg through the hole.}
