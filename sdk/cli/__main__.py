import sys

from rushlight.sdk.cli import main

sys.exit(main())
