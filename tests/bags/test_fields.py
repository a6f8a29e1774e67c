"""Fields as arrays: joints by name, custom types, JSON and Protobuf."""

import base64
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from rosbags.interfaces import Nodetype

from robofeed import DataError, UsageError, open_dataset
from robofeed.formats.bags.decoders import find_decoder
from robofeed.formats.bags.storage import Channel
from robofeed.formats.bags.table import read_table
from tests.support import bags
from tests.support.bags import MS, START, recording

NAN = np.nan


def columns(found, key):
    return dict(zip(found.column_names(key).names, found.array(key).T.tolist(), strict=True))


@pytest.mark.parametrize("container", ["ros1", "mcap"])
def test_joints_go_by_name_in_the_order_first_seen(tmp_path, container):
    topic = "/robot/anything"
    messages = [
        bags.joints(START, [1, 2], "ba", topic=topic, effort=[10, 20]),
        bags.joints(START + MS, [9], "g", topic=topic),
        bags.joints(START + 2 * MS, [4, 3], "ab", topic=topic, effort=[40, 30]),
    ]
    found = recording(bags.write(tmp_path / "run", messages, container))
    assert found.conventions.state == f"{topic}.position"
    assert found.column_names(f"{topic}.position").names == ("b", "a", "g")
    assert_array_equal(found.array(f"{topic}.position"), [[1, 2, NAN], [NAN, NAN, 9], [3, 4, NAN]])
    assert_array_equal(found.array(f"{topic}.effort"), [[10, 20, NAN], [NAN] * 3, [30, 40, NAN]])
    assert found.streams[topic].publishers.tolist() == [0, 1, 0]
    assert not found.has_array(f"{topic}.velocity")


def test_names_hold_across_the_batches_of_a_long_topic(tmp_path):
    messages = [bags.joints(START + n * MS, [n, -n], "ab") for n in range(2048)]
    messages.append(bags.joints(START + 2048 * MS, [7, -2048, 2048], "cba", velocity=[3, 2, 1]))
    found = recording(bags.write(tmp_path / "run", messages))
    position = found.array("/joint_states.position")
    assert_array_equal(position[:, :2], np.arange(2049)[:, None] * [1, -1])
    assert_array_equal(position[-2:, 2], [NAN, 7])
    assert_array_equal(found.array("/joint_states.velocity")[-2:], [[NAN] * 3, [1, 2, 3]])


@pytest.mark.parametrize(("names", "cause"), [("b", "more values than names"), ("aa", "twice")])
def test_values_that_cannot_go_by_name_are_refused(tmp_path, names, cause):
    messages = [bags.joints(START, [1, 2], "ab"), bags.joints(START + MS, [1, 2], names)]
    with pytest.raises(DataError, match=cause):
        recording(bags.write(tmp_path / "run", messages)).array("/joint_states.position")


@pytest.mark.parametrize(
    ("topics", "state"),
    [
        (["/leader/joint_states", "/follower/joint_states"], "/follower/joint_states.position"),
        (["/joint_states", "/gripper/joint_states"], "/joint_states.position"),
        (["/left/joint_states", "/right/joint_states"], None),
    ],
)
def test_the_state_is_taken_only_where_one_topic_can_be_it(tmp_path, topics, state):
    messages = [bags.joints(START, [1, 2, 3], topic=topic) for topic in topics]
    assert recording(bags.write(tmp_path / "run", messages)).conventions.state == state


@pytest.mark.parametrize("container", ["ros1", "mcap"])
def test_nested_fields_have_foxgloves_paths(tmp_path, container):
    def transform(child, x):
        return {"child_frame_id": child, "transform": {"translation": {"x": x}}}

    def trajectory(names, *points):
        return {"joint_names": names, "points": [{"positions": point} for point in points]}

    kinds = {
        ("/cmd_vel", "geometry_msgs/msg/Twist"): [{"linear": {"x": 1, "z": n}} for n in (2, 3)],
        ("/goal", "trajectory_msgs/msg/JointTrajectory"): [
            trajectory(["a", "b"], [1, 2], [5, 6]),
            trajectory(["b", "a"], [4, 3]),
        ],
        ("/tf", "tf2_msgs/msg/TFMessage"): [
            {"transforms": [transform("hand", 1), transform("cup", 2)]},
            {"transforms": [transform("cup", 3)]},
        ],
        ("/list", "std_msgs/msg/Int32MultiArray"): [{"data": [1]}, {"data": [2, 3]}],
        ("/cloud", "sensor_msgs/msg/PointCloud2"): [{"width": 9, "data": bytes(5000)}] * 2,
    }
    messages = [(*kind, START + n, own[n]) for kind, own in kinds.items() for n in (0, 1)]
    found = recording(bags.write(tmp_path / "run", messages, container))
    assert columns(found, "/cmd_vel.linear") == {"x": [1, 1], "y": [0, 0], "z": [2, 3]}
    assert found.array("/cmd_vel.linear.z").tolist() == [2, 3]
    assert columns(found, "/goal.points[0].positions") == {"a": [1, 3], "b": [2, 4]}
    every = [[[1, 2], [5, 6]], [[3, 4], [NAN, NAN]]]
    assert_array_equal(found.array("/goal.points[:].positions"), every)
    key = "/tf.transforms[:].transform.translation.x"
    assert found.column_names(key).names == ("hand", "cup")
    assert_array_equal(found.array(key), [[1, 2], [NAN, 3]])
    assert_array_equal(found.array("/list.data"), [[1, NAN], [2, 3]])
    assert found.array("/cloud.width").tolist() == [9, 9]
    with pytest.raises(DataError, match="over 4,096 values"):
        found.array("/cloud.data")
    with pytest.raises(DataError, match=r"Did you mean '/cmd_vel\.linear'"):
        found.array("/cmd_vel.liner")


@st.composite
def values_of(draw, store, described, lengths):
    """Draw a value for a field. Texts and lengths vary so little that many messages are alike."""
    kind, detail = described
    if kind.name == "NAME":
        return {
            name: draw(values_of(store, own, lengths)) for name, own in store.fielddefs[detail][1]
        }
    if kind.name != "BASE":
        count = detail[1] if kind.name == "ARRAY" else draw(lengths)
        return [draw(values_of(store, detail[0], lengths)) for _ in range(count)]
    if detail[0] == "string":
        return draw(st.sampled_from(["", "a", "b", "é"]))
    return draw(st.booleans() if detail[0] == "bool" else st.integers(0, 100))


@pytest.mark.slow
@settings(max_examples=40)
@given(st.data(), st.sampled_from(["ros1", "little", "big"]), st.integers(0, 2))
def test_messages_that_are_read_together_equal_those_that_rosbags_decodes(data, form, longest):
    store, type = bags.typestore(ros1 := form == "ros1"), "lab_msgs/msg/Everything"
    shape = (Nodetype.NAME, type), st.integers(max(longest - 1, 0), longest)
    kinds = data.draw(st.lists(values_of(store, *shape), min_size=1, max_size=3))
    options = {} if ros1 else {"little_endian": form == "little"}
    payloads = [
        bags.serialise(type, {**kind, "wide": n, "last": -n}, ros1, **options)
        for n, kind in enumerate(kinds * 3)
    ]
    text = store.generate_msgdef(type, ros_version=2 - ros1)[0].encode()
    decoder = find_decoder(
        (Channel("/a", type, "ros1" if ros1 else "cdr", "msg", text),), (), lambda: payloads
    )
    decoders = decoder, decoder._replace(encoding="")
    together, each = (read_table(d, payloads, len(payloads)) for d in decoders)
    assert together.arrays["last"].tolist() == [-n for n in range(len(payloads))]
    assert together.arrays.keys() == each.arrays.keys() and together.names == each.names
    for path, values in each.arrays.items():
        assert_array_equal(together.arrays[path], values, strict=True)


def test_big_endian_messages(tmp_path):
    messages = [bags.joints(START, [1, 2, 3], header=5), bags.picture(START, b"", header=6)]
    messages[1][3]["data"] = bags.encoded(bags.frame(0))
    swapped = [(*m[:3], bags.serialise(m[1], m[3], False, little_endian=False)) for m in messages]
    found = recording(bags.write(tmp_path / "run", swapped))
    assert found.array("/joint_states.position").tolist() == [[1, 2, 3]]
    assert [stream.header.tolist() for stream in found.streams.values()] == [[6], [5]]


def test_a_bag_without_definitions_reads_standard_types_and_takes_the_rest_from_files(tmp_path):
    bag = bags.write(tmp_path / "data" / "run", bags.episode(2), "sqlite")
    with closing(sqlite3.connect(next(bag.glob("*.db3")))) as database:
        database.execute("DROP TABLE message_definitions")
    episode = open_dataset(bag)[0]
    assert episode.state[:, 0].tolist() == [0, 0.1]
    with pytest.raises(DataError, match=r"(?s)does not define lab_msgs/msg/Command.*`messages: "):
        episode.array("/arm/command.cmd")
    (files := tmp_path / "src").mkdir()
    with pytest.raises(UsageError, match=r"no \.msg files"):
        recording(bag, messages=str(files))
    texts = {
        "other": "int8 x",
        "lab_msgs": "\ufeffstring label 'a'\r\nfloat32[] cmd # rad\r\nuint8 from",
    }
    for package, text in texts.items():
        (files / package / "msg").mkdir(parents=True)
        (files / package / "msg" / "Command.msg").write_text(text)
    assert recording(bag, messages=str(files)).array("/arm/command.cmd").shape == (10, 3)
    (files / "lab_msgs/msg/Command.msg").write_text("int8 x")
    with pytest.raises(DataError, match="do not match the definition"):
        recording(bag, messages=str(files)).array("/arm/command.cmd")


def write_mcap(file, encoding, schema, payloads):
    from mcap.writer import Writer

    with file.open("wb") as opened:
        (writer := Writer(opened)).start()
        for topic, own in payloads.items():
            about = schema.get(topic)
            channel = writer.register_channel(
                topic, encoding, writer.register_schema(*about) if about else 0
            )
            for number, payload in enumerate(own):
                writer.add_message(channel, START + number * MS, payload, 0)
        writer.finish()
    return file


def test_a_definition_in_idl(tmp_path):
    idl = "module lab { module msg { struct Grip { double data; }; }; };"
    schema = {
        "/grip": ("lab/msg/Grip", "ros2idl", f"{'=' * 80}\nIDL: lab/msg/Grip\n{idl}".encode())
    }
    payload = bags.serialise("std_msgs/msg/Float64", {"data": 0.5}, False)
    found = recording(write_mcap(tmp_path / "a.mcap", "cdr", schema, {"/grip": [payload]}))
    assert found.array("/grip.data").tolist() == [0.5]


def test_json(tmp_path):
    jpeg, stamp = bags.encoded(bags.frame(1)), {"sec": 12, "nsec": 34}
    values = {
        "arm.v2": [
            {
                "timestamp": stamp,
                "q": [1, 2.5],
                "at": {"x": 1, "y": 2},
                "on": True,
                "ns": START + 1,
            },
            {
                "timestamp": stamp,
                "q": [3, 4],
                "late": 5,
                "on": False,
                "ns": START + 3,
                "m": [[1], [2]],
            },
        ],
        "joints": [
            {"joints": [{"name": "a", "position": 1}, {"name": "b", "position": 2}]},
            {"joints": [{"name": "b", "position": 4}, {"name": "a", "position": 3}]},
        ],
        "grip": [0.5, 1],
        "cam": [{"timestamp": stamp, "format": "jpeg", "data": base64.b64encode(jpeg).decode()}],
    }
    payloads = {topic: [json.dumps(v).encode() for v in own] for topic, own in values.items()}
    schema = {"cam": ("foxglove.CompressedImage", "jsonschema", b"{}")}
    found = recording(write_mcap(tmp_path / "a.mcap", "json", schema, payloads))
    assert found.array("arm.v2.q").tolist() == [[1, 2.5], [3, 4]]
    assert_array_equal(found.array("arm.v2.at"), [[1, 2], [NAN, NAN]])
    assert_array_equal(found.array("arm.v2.late"), [NAN, 5])
    assert_array_equal(found.array("arm.v2.m"), [[[NAN], [NAN]], [[1], [2]]])
    assert found.array("arm.v2.on").tolist() == [True, False]
    assert found.array("arm.v2.ns").tolist() == [START + 1, START + 3]
    assert columns(found, "joints.joints[:].position") == {"a": [1, 3], "b": [2, 4]}
    assert found.array("grip.data").tolist() == [0.5, 1]
    assert found.streams["arm.v2"].header.tolist() == [12_000_000_034] * 2
    assert found.streams["cam"].header.tolist() == [12_000_000_034]
    assert found.frame(found.cameras["cam"], 0) == jpeg


def test_protobuf(tmp_path):
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
    from google.protobuf.text_format import Parse
    from mcap_protobuf.writer import Writer

    stamp = 'field {name: "timestamp" number: 1 type_name: ".google.protobuf.Timestamp"}'
    text = f"""name: "lab.proto" package: "lab" dependency: "google/protobuf/timestamp.proto"
        message_type {{name: "Arm" {stamp}
            field {{name: "q" number: 2 type: TYPE_FLOAT label: LABEL_REPEATED}}
            field {{name: "grip" number: 3 type: TYPE_DOUBLE}}
            field {{name: "next" number: 4 type_name: ".lab.Arm"}} }}
        message_type {{name: "CompressedImage" {stamp}
            field {{name: "data" number: 2 type: TYPE_BYTES}}
            field {{name: "format" number: 3 type: TYPE_STRING}} }}"""
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(Parse(text, descriptor_pb2.FileDescriptorProto()))
    arm, image = (
        message_factory.GetMessageClass(pool.FindMessageTypeByName(f"lab.{name}"))
        for name in ("Arm", "CompressedImage")
    )
    jpeg = bags.encoded(bags.frame(1))
    with (tmp_path / "a.mcap").open("wb") as file, Writer(file) as writer:
        for n, more in enumerate(({"grip": 0.5}, {})):
            at = {"seconds": 5, "nanos": n}
            writer.write_message("/arm", arm(timestamp=at, q=[n, 2], **more), START + n)
            writer.write_message("/cam", image(timestamp=at, data=jpeg, format="jpeg"), START + n)
    found = recording(tmp_path)
    assert_array_equal(found.array("/arm.q"), np.float32([[0, 2], [1, 2]]), strict=True)
    assert_array_equal(found.array("/arm.grip"), [0.5, NAN])
    for stream in found.streams.values():
        assert stream.header.tolist() == [5 * 10**9, 5 * 10**9 + 1]
    assert found.frame(found.cameras["cam"], 1) == jpeg


def test_a_type_whose_name_is_not_one_is_not_compiled(tmp_path):
    schema = {"/a": ("lab/msg/A:\n    pass\nclass B", "ros2msg", b"int8 x")}
    found = recording(write_mcap(tmp_path / "a.mcap", "cdr", schema, {"/a": [b"\0\1\0\0\0"]}))
    assert "not the name of a ROS type" in json.loads(found.attributes["left_out"])["/a"]


def test_an_unknown_encoding_is_named(tmp_path):
    found = recording(write_mcap(tmp_path / "a.mcap", "flatbuffer", {}, {"/a": [b"1234"]}))
    assert "'flatbuffer', is not read" in json.loads(found.attributes["left_out"])["/a"]


def test_a_list_that_grows_in_a_later_batch_keeps_every_row(tmp_path, monkeypatch):
    monkeypatch.setattr("robofeed.formats.bags.table._BATCH_MESSAGES", 2)
    lists = [[0], [1], [2], [3], [4, 5], [6], [7]]
    messages = [bags.command(bags.START + n, values) for n, values in enumerate(lists)]
    read = bags.recording(bags.write(tmp_path / "run", messages))
    np.testing.assert_array_equal(read.array("/arm/command.cmd"), [[*v, np.nan][:2] for v in lists])
    assert read.array("/arm/command.from").tolist() == [7] * 7
