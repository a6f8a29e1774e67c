description: RoboSet, on a Franka, as RDT's step records.
control_hz: 5
widths: {qpos: 7, qpos_gripper: 1}
state:
  - {key: qpos, place: right_arm_joints, kind: absolute}
  - {key: qpos_gripper, place: right_gripper, kind: gripper}
action: {from: state, shift: 1, pad: edge}
cameras: {exterior: rgb_top, right_wrist: rgb_right, left_wrist: rgb_left}
exclude: "*set_1[0-7]*"  # These sets hold failed attempts.
instruction:  # None is recorded; the folders are named for their tasks.
  by_id:
    "*set_1_blocks*": Lift a block out of the bin.
    "*set_2_softtoys*": Lift a soft toy out of the bin.
    "*set_4_med_block*": Lift the wooden block.
    "*wooden_block*": Lift the wooden block.
    "*set_5_bottle_cube*": Lift the bottle.
    "*set_8_pick_bottle*": Lift the bottle.
    "*set_6_planar_push*": Push the object to the right.
    "*set_7_orange_block*": Lift the orange block.
    "*drag_mug_forward*": Drag the mug forward.
    "*drag_mug_backward*": Drag the mug backward.
    "*drag_mug_from_left_to_right*": Drag the mug to the right.
    "*drag_mug_from_right_to_left*": Drag the mug to the left.
    "*drag_strainer_forward*": Drag the strainer forward.
    "*drag_strainer_backward*": Drag the strainer backward.
    "*drag_strainer_left_to_right*": Drag the strainer to the right.
    "*drag_strainer_right_to_left*": Drag the strainer to the left.
    "*flap_open_toaster_oven*": Open the toaster oven.
    "*flap_close_toaster_oven*": Close the toaster oven.
    "*pick_banana_from_plate*": Move the banana from the plate to the table.
    "*pick_banana_from_toaster*": Move the banana from the toaster to the table.
    "*pick_banana_place_in_mug*": Put the banana in the mug.
    "*pick_banana_place_in_strainer*": Put the banana in the strainer.
    "*pick_banana_place_on_plate*": Put the banana on the plate.
    "*pick_banana_place_on_toaster*": Put the banana on the toaster.
    "*pick_ketchup_from_plate*": Move the ketchup from the plate to the table.
    "*pick_ketchup_from_strainer*": Move the ketchup from the strainer to the table.
    "*pick_ketchup_from_toaster*": Move the ketchup from the toaster to the table.
    "*pick_ketchup_place_in_strainer*": Put the ketchup in the strainer.
    "*pick_ketchup_place_in_toaster*": Put the ketchup in the toaster.
    "*pick_ketchup_place_on_plate*": Put the ketchup on the plate.
    "*pick_ketchup_place_on_toaster*": Put the ketchup on the toaster.
    "*slide_open_drawer*": Slide the drawer open.
    "*slide_close_drawer*": Slide the drawer shut.
    "*pick_butter*": Take the butter out of the drawer.
    "*place_butter*": Put the butter on the cutting board.
    "*pick_bowl*": Lift the bowl.
    "*slide_in_bowl_scene_2*": Slide the bowl into the oven.
    "*slide_in_bowl_scene_4*": Slide the bowl into the container.
    "*baking_close_oven*": Close the oven.
    "*pick_towel*": Take the towel off the oven.
    "*pick_tea*": Take the tea out of its container.
    "*place_tea*": Put the tea in the cup.
    "*place_lid*": Put the lid on the cutting board.
