package measure

import (
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/klauspost/cpuid/v2"
)

// Table returns a Markdown table. The first column names the row, and the
// others, which hold figures, are aligned right.
func Table(header []string, rows [][]string) string {
	var table strings.Builder
	line := func(cells []string) { fmt.Fprintf(&table, "| %s |\n", strings.Join(cells, " | ")) }
	line(header)
	fmt.Fprintf(&table, "|---|%s\n", strings.Repeat("--:|", len(header)-1))
	for _, row := range rows {
		line(row)
	}
	return table.String()
}

// Hardware names the processor, the system and the Go version.
func Hardware() string {
	return fmt.Sprintf("%s (family %d, model %d), %d cores, %s/%s, %s",
		strings.TrimSpace(cpuid.CPU.BrandName), cpuid.CPU.Family, cpuid.CPU.Model,
		runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
}

// Rewrite replaces what stands between <!-- begin NAME --> and
// <!-- end NAME --> in the file at path with text.
func Rewrite(path, name, text string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	begin, end := "<!-- begin "+name+" -->", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s has no %s followed by %s", path, begin, end)
	}
	return os.WriteFile(path, []byte(before+begin+"\n\n"+strings.TrimSpace(text)+"\n\n"+end+after), 0o644)
}
