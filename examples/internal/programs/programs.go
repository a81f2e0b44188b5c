// Package programs finds the outside programs that tests run.
package programs

import (
	"os"
	"os/exec"
	"testing"
)

// Find returns the path of a program. If it is missing, the test is skipped
// with the line that installs it, or fails if CI is true.
func Find(t *testing.T, name, debianPackage string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} { // only root has sbin on its PATH
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	stop := t.Skipf
	if os.Getenv("CI") == "true" {
		stop = t.Fatalf
	}
	stop("%s is not installed: sudo apt-get install %s", name, debianPackage)
	return ""
}
