"""`python -m epg.launch`"""

import sys

from epg.launch.main import main

if __name__ == "__main__":
    sys.exit(main())
