# Part of `testbed`: a newer Slurm, and HTCondor, from a later Debian release, beside the machine's own packages.

# The address from which apt takes this machine's own release, whichever format its sources have.
mirror() {
  local release
  release=$(. /etc/os-release; echo "$VERSION_CODENAME")
  apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" 'Component: main' | sed -n '1s|/$||p'
}

# debootstrap checks the archive's signature (Debian 12's does not check its expiry), works out the dependencies and
# downloads them. They are only unpacked: no package's script runs. The programs are then pointed at the unpacked
# C library, so they need no chroot and no mount, and jobs see the machine's own files and users.
# sid moves: remove the unpacked folder to get its newest versions.
unpack() {
  [[ ! -e $UNPACKED/ready ]] || return 0
  [[ ! -e $UNPACKED || -e $UNPACKED/fetch.log || -z $(ls -A "$UNPACKED") ]] || fail "$UNPACKED is not a testbed's folder. Move it away."
  local address package libraries loader file
  address=$(mirror)
  [[ $address ]] || fail "apt's sources name no Debian mirror"
  echo "testbed: fetching Slurm and HTCondor from Debian $SUITE"
  rm -rf "$UNPACKED"
  mkdir -p "$UNPACKED"
  timeout 900 debootstrap --download-only --variant=minbase \
    --include=slurmctld,slurmd,slurmdbd,slurmrestd,slurm-client,condor,patchelf \
    "$SUITE" "$UNPACKED" "$address" >"$UNPACKED/fetch.log" 2>&1 || { tail -n 5 "$UNPACKED/fetch.log" >&2; fail "could not fetch $SUITE"; }
  for package in "$UNPACKED"/var/cache/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink --no-same-permissions -C "$UNPACKED"
  done
  libraries=$(dirname "$UNPACKED"/usr/lib/*/slurm-wlm)
  loader=$(echo "$libraries"/ld-linux*.so.?)
  patch() { "$loader" --library-path "$libraries" "$UNPACKED/usr/bin/patchelf" "$@"; }
  # RPATH, unlike RUNPATH, also serves the libraries that libraries load.
  for file in "$libraries"/slurm-wlm/*.so; do patch --remove-rpath "$file"; done
  mkdir -p "$UNPACKED"/commands/{slurm,htcondor}
  for file in $(programs_of slurm{ctld,d,dbd,restd,-client}); do
    patch --set-interpreter "$loader" --force-rpath --set-rpath "$libraries/slurm-wlm:$libraries" "$file"
    ln "$file" "$UNPACKED/commands/slurm/$(basename "$file" -wlm)"
  done
  for file in "$UNPACKED"/usr/lib/lib{condor_utils,classad}*.so*; do patch --remove-rpath "$file"; done
  for file in $(programs_of condor); do
    patch --set-interpreter "$loader" --force-rpath --set-rpath "$UNPACKED/usr/lib:$libraries" "$file"
  done
  ln -s "$UNPACKED"/usr/{bin,sbin}/condor_* "$UNPACKED/commands/htcondor"
  touch "$UNPACKED/ready"
}

# The compiled programs that these packages have unpacked.
programs_of() {
  local package file
  for package; do
    for file in $(dpkg-deb --fsys-tarfile "$UNPACKED/var/cache/apt/archives/$package"_*.deb | tar -t |
                  sed -nE 's#^\.(/usr/(s?bin/|libexec/condor/condor_).+)#\1#p'); do
      [[ -L $UNPACKED$file ]] || ! cmp -s -n 4 "$UNPACKED$file" <(printf '\177ELF') || echo "$UNPACKED$file"
    done
  done
}
