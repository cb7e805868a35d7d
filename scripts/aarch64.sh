#!/usr/bin/env bash
# Unpacks Debian's arm64 builds of the runtime's libraries into FOLDER, and leaves the system alone.
set -euo pipefail

folder=$1
cmp -s "$0" "$folder/installed.sh" && exit
echo "dev: unpacking libraries for aarch64 into $folder"
rm -rf "$folder"
mkdir -p "$folder/apt/partial"
cd "$folder/apt"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
  -o "Dir::State::Lists=$PWD" -o Dir::State::Status=/dev/null -o "Dir::Cache=$PWD")
"${apt[@]}" update
"${apt[@]}" download libfmt9 libfmt-dev libtbb12 libtbb-dev libtbbbind-2-5 libtbbmalloc2 zlib1g-dev
for package in *.deb; do
  dpkg-deb --extract "$package" "$folder"
done
cd - >/dev/null
rm -rf "$folder/apt"
cp "$0" "$folder/installed.sh"
