#!/bin/sh
# Compiles and runs one of these programs beside the runner's client of the protocol. Arguments: class, workload
here=$(dirname "$0") classes=$(dirname "$EVENBENCH_JOB") name=$1
shift
javac -proc:none -sourcepath "$here/../../src/evenbench/runners/dl4j" -d "$classes" "$here/$name.java" &&
  exec java -Duser.home="$classes" -cp "$classes:$CLASSPATH" "$name" "$@"
