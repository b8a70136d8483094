"""Drives the lab from inside its guest, and asks witnesses that are not the product."""

from .lab import DEFAULT_PARTITION, ODD_SM, Lab
from .node import Node, advice, findings
from .programs import (BARE, BUILD, CARRY, CHATTER, MCASTCTL, MCASTD, NOBODY, PUMP, RELEASED_MCASTD,
                       ROOT, STRANGER, Program, run, wait_for)
from .stream import Stream
from .witnesses import BROADCAST, IPOIB_OWN, Counters, check_kernel_log, parse_records

__all__ = ["BARE", "BROADCAST", "BUILD", "CARRY", "CHATTER", "DEFAULT_PARTITION", "IPOIB_OWN",
           "MCASTCTL", "MCASTD", "NOBODY", "ODD_SM", "PUMP", "RELEASED_MCASTD", "ROOT", "STRANGER",
           "Counters", "Lab", "Node", "Program", "Stream", "advice", "check_kernel_log", "findings",
           "parse_records", "run", "wait_for"]
