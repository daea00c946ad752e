package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestProgramIsUnderFortyLines(t *testing.T) {
	if lines := strings.Count(read(t, "main.go"), "\n"); lines >= 40 {
		t.Errorf("main.go has %d lines", lines)
	}
}

func TestNeitherProgramNorTestsCompileInDocker(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", "-test", ".").Output()
	check(t, err)
	if found := regexp.MustCompile(`.*(testcontainers|docker|moby|containerd).*`).FindAll(packages, -1); found != nil {
		t.Errorf("they import %s", found)
	}
}
