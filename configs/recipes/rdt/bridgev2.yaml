description: BridgeData V2, on a WidowX, as RDT's step records.
control_hz: 5
widths: {observations/qpos: 6, observations/state: 7}
state:
  - {key: observations/qpos, place: right_arm_joints, kind: absolute}
  - {key: observations/state, columns: 6, place: right_gripper, kind: gripper}
  - {key: observations/state, columns: 0:3, place: right_position, kind: absolute}
  - key: observations/state
    columns: 3:6
    rotation: {from: euler_xyz, to: 6d}
    place: right_rotation_6d
    kind: absolute
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: images0}
instruction: language
