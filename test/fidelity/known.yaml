# The tests that pass outside a sandbox and not inside, for root, for an unprivileged user, or for both. A name covers
# its subtests. The lane fails on any other such test, and on an entry that is no longer true. The list is that of
# Debian 12's Python 3.11 and Go 1.26.

- reason: >-
    The filter refuses new namespaces and mounts, which would open much more of the kernel to a command.
    These tests see that, and skip themselves.
  both:
    go/syscall:
      - TestAmbientCapsUserns
      - TestCloneNEWUSERAndRemap
      - TestEmptyCredGroupsDisableSetgroups
      - TestPidFDWithUserNS
  root:
    go/os_exec: [TestFindExecutableVsNoexec]
    go/syscall: [TestCloneTimeNamespace, TestGroupCleanupUserNamespace, TestUnshareMountNameSpace]
  user:
    go/syscall: [TestUnshareUidGidMapping]

- reason: clone3 gives ENOSYS, because its flags lie in memory, where a filter cannot check them.
  both:
    go/syscall: [TestPidFDClone3]

- reason: Root has no capabilities, so it can neither become another user nor change its groups.
  root:
    go/syscall: [TestAmbientCaps, TestGroupCleanup, TestSetuidEtc]
    python/test_posix: [PosixGroupsTester.test_initgroups, PosixGroupsTester.test_setgroups]
    python/test_subprocess: [POSIXProcessTestCase.test_group, POSIXProcessTestCase.test_user]

- reason: >-
    Root has no capabilities, so it cannot write an attribute under "trusted.". These tests first try that, and skip
    themselves.
  root:
    python/test_shutil: [TestCopy.test_copy2_xattr, TestCopy.test_copyxattr, TestCopy.test_copyxattr_symlinks]

- reason: A sandbox has one user and one group, so root's chown to another has no effect.
  root:
    python/test_os: [ChownFileTests.test_chown_with_root]
    python/test_posix: [PosixTester.test_chown, PosixTester.test_fchown, PosixTester.test_lchown]

- reason: >-
    The call fails on both sides. For an id that the user namespace does not map, the kernel's errno is EINVAL, and
    these tests expect EPERM.
  user:
    python/test_os: [ChownFileTests.test_chown_without_permission]
    python/test_subprocess: [POSIXProcessTestCase.test_group, POSIXProcessTestCase.test_user]
