# `vagrant up ubuntu` (or debian, or fedora) provisions a machine, and runs
# `make test` on it as an unprivileged user and as root.

APT = "apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq make git golang-go dbus-user-session"

MACHINES = {
  "ubuntu" => ["bento/ubuntu-24.04", "#{APT} && apparmor_parser -r /vagrant/test/apparmor-profile"],
  "debian" => ["bento/debian-13", APT],
  "fedora" => ["bento/fedora-latest", "dnf install -y -q make git-core golang"],
}.freeze

# The shared directory cannot be id-mapped, so the tests run on a copy. The
# distribution's Go fetches the release that go.mod asks for.
TEST = <<~SH
  set -e
  work=$(mktemp -d)
  cp -r /vagrant/. "$work"
  cd "$work"
  GOTOOLCHAIN=auto GOFLAGS=-buildvcs=false make test
SH

Vagrant.configure("2") do |config|
  config.vm.provider "virtualbox" do |vm|
    vm.cpus = 2
    vm.memory = 4096
  end
  config.vm.provider "libvirt" do |vm|
    vm.cpus = 2
    vm.memory = 4096
  end

  MACHINES.each do |name, (box, packages)|
    config.vm.define name do |machine|
      machine.vm.box = box
      machine.vm.provision "packages", type: "shell", inline: packages
      machine.vm.provision "test-as-user", type: "shell", inline: TEST, privileged: false
      machine.vm.provision "test-as-root", type: "shell", inline: TEST
    end
  end
end
