"""A profile: one YAML file that describes a training mixture and where its results go."""

from robofeed.profile.loading import ProfileSource, expand_exclude, find_profile, load_profile
from robofeed.profile.model import (
    BufferSettings,
    ClusterSettings,
    DatasetSettings,
    PreparedSettings,
    Profile,
    SampleSettings,
)

__all__ = [
    "BufferSettings",
    "ClusterSettings",
    "DatasetSettings",
    "PreparedSettings",
    "Profile",
    "ProfileSource",
    "SampleSettings",
    "expand_exclude",
    "find_profile",
    "load_profile",
]
